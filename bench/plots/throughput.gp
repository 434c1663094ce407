# Rows: case, pool, then the median, least and most cycles a second.
down = (panels + 1) / 2
eval canvas(40 + 230 * down)
set multiplot layout down,2 title "Cycles a second: median and range (more is better)" font ",15"
unset xtics
unset border
set lmargin 17
set rmargin 4
do for [panel = 0:panels - 1] {
    unset xrange
    unset yrange
    stats rows index panel using (name = strcol(1), $5) nooutput
    set title name font ",13" offset 0,-0.6
    set xrange [0:STATS_max * 1.22]
    set yrange [STATS_records - 0.4:-0.6]
    plot rows index panel using ($3 / 2):0:($3 / 2):(0.36):(is_cpool(strcol(2)) ? blue : grey):ytic(2) \
            with boxxyerror linecolor rgb variable, \
        '' index panel using 3:0:4:5 with xerrorbars pointtype -1 linecolor rgb "#222222", \
        '' index panel using 5:0:(gprintf("%.1s %c", $3)) with labels left offset 0.5,0 font ",11"
}
unset multiplot
