# Rows: case, pool, then the p50, p99, p99.9 and longest wait in nanoseconds.
eval canvas(40 + 290 * panels)
set multiplot layout panels,1 title "Time to acquire (less is better)" font ",15"
set lmargin 17
set rmargin 14
set key outside right center samplen 1 reverse Left
set xtics ("10 ns" 10, "100 ns" 1e2, "1 µs" 1e3, "10 µs" 1e4, "100 µs" 1e5, "1 ms" 1e6, \
    "10 ms" 1e7, "100 ms" 1e8, "1 s" 1e9, "10 s" 1e10)
array marks[4] = [7, 9, 5, 2]
do for [panel = 0:panels - 1] {
    unset logscale
    unset xrange
    unset yrange
    stats rows index panel using (name = strcol(1), $6) nooutput
    set title name font ",13" offset 0,-0.6
    set logscale x
    set xrange [10:STATS_max * 3 > 1e9 ? STATS_max * 3 : 1e9]
    set yrange [STATS_records - 0.4:-0.6]
    plot rows index panel using 3:0:($6 - $3):(0):(is_cpool(strcol(2)) ? blue : grey):ytic(2) \
            with vectors nohead linewidth 3 linecolor rgb variable notitle, \
        for [i = 1:4] '' index panel using (column(2 + i)):0 with points pointtype marks[i] \
            pointsize 0.8 linecolor rgb (i == 3 ? red : 0x222222) \
            title word("p50 p99 p99.9 max", i)
}
unset multiplot
