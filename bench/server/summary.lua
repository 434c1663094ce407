-- Ends wrk's output with one line of JSON.
function done(summary, latency)
    local errors = summary.errors
    print(string.format(
        '{"requests":%d,"rate":%f,"p99_ms":%f,"max_ms":%f,"failed":%d,"unanswered":%d}',
        summary.requests, summary.requests * 1e6 / summary.duration, latency:percentile(99) / 1e3,
        latency.max / 1e3, errors.status,
        errors.connect + errors.read + errors.write + errors.timeout))
end
