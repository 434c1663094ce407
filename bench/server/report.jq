# Turns all runs into tables. A ratio is taken within each round, and then its median.
def median: sort | (.[length / 2 | floor] + .[(length - 1) / 2 | floor]) / 2;
def places($digits): pow(10; $digits) as $scale | . * $scale | round / $scale;
def spread($digits): "\(median | places($digits)) (\(min | places($digits)) to \(max | places($digits)))";
def ratios($top; $bottom): [$top, $bottom] | transpose | map(if .[1] > 0 then .[0] / .[1] else 0 end);
def verdict($holds): if $holds then "holds" else "MISSED" end;
def row($cells): "| " + ($cells | map(tostring) | join(" | ")) + " |";
def table($title; $heads): "", $title, "", row($heads), row($heads | map("---"));
def of($variant; figure): map(select(.variant == $variant) | figure);

def hit:
    ratios(of("loop"; .ns); of("blocking"; .ns)) as $ratios
    | table("A hit"; ["API", "ns for an acquire and a release"]),
      (("blocking", "loop") as $variant | row([$variant, (of($variant; .ns) | spread(1))])),
      "", "loop / blocking: \($ratios | spread(2)); at most 1.2: \(verdict($ratios | median <= 1.2))";

def against_private($variant; rate): ratios(of($variant; rate); of("private"; rate));

def even($title):
    table($title; ["Server", "Requests a second", "p99, ms", "Against private"]),
    (("private", "private-early", "pooled", "resetting") as $variant
     | row([$variant, (of($variant; .rate) | spread(0)), (of($variant; .p99_ms) | median | places(1)),
            (against_private($variant; .rate) | spread(2))])),
    "", "pooled / private-early: \(ratios(of("pooled"; .rate); of("private-early"; .rate)) | spread(2))",
    "pooled / private, at least 0.95: \(verdict(against_private("pooled"; .rate) | median >= 0.95))";

def skewed:
    def rate: .rate + .quiet.rate;
    table("Skewed load"; ["Server", "Requests a second", "Busy loop's p99, ms", "Quiet loop's p99, ms", "Against private"]),
    (("private", "pooled") as $variant
     | row([$variant, (of($variant; rate) | spread(0)), (of($variant; .p99_ms) | median | places(0)),
            (of($variant; .quiet.p99_ms) | median | places(0)), (against_private($variant; rate) | spread(2))])),
    "", "pooled / private, at least 1.5: \(verdict(against_private("pooled"; rate) | median >= 1.5))";

def restart:
    table("A database restart"; ["Figure", "Median (range)"]),
    row(["The restart takes, ms", (map(.down_us / 1000) | spread(0))]),
    row(["A request sent as it ends is answered in, ms", (map(.late_us / 1000) | spread(0))]),
    row(["Slowest request, ms", (map(.max_ms) | spread(0))]),
    row(["Requests that failed", (map(.failed) | spread(0))]),
    row(["Requests a second after, against before", (ratios(map(.after); map(.before)) | spread(2))]),
    "", "every request answered, and at most one failure for each connection: holds";

# These are faults at any speed.
def is_faulty: .unanswered > 0 or .failed > (if .case == "restart" then $connections else 0 end);

(first(.[] | select(any(., .quiet // empty; is_faulty))) | error("this run lost requests: \(tojson)")),
(("hit", "spare", "even", "skewed", "restart") as $case
 | map(select(.case == $case)) | select(length > 0)
 | if $case == "hit" then hit
   elif $case == "spare" then even("Even load, with connections to spare")
   elif $case == "even" then even("Even load, with a queue")
   elif $case == "skewed" then skewed
   else restart end),
""
