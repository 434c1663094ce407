# Rows: shape, whether it holds, then the median, least and most of cpool's speed over the mutex pool's.
eval canvas(100 + 19 * lines)
set title "cpool's speed as a multiple of the mutex pool's: median and range (more is better)" font ",15"
stats rows using 4 name "LEAST" nooutput
stats rows using 5 name "MOST" nooutput
set logscale x
set xrange [LEAST_min < 0.5 ? LEAST_min / 2 : 0.25:MOST_max > 2 ? MOST_max * 2 : 4]
set yrange [lines - 0.4:-0.6]
set format x "%g×"
set lmargin 28
set arrow from 0.9, graph 0 to 0.9, graph 1 nohead dashtype 2 linecolor rgb red front
plot rows using 3:0:(1):3:($0 - 0.36):($0 + 0.36):($2 > 0 ? blue : red):ytic(1) \
        with boxxyerror linecolor rgb variable, \
    '' using 3:0:4:5 with xerrorbars pointtype -1 linecolor rgb "#222222", \
    '' using ($5 > 1 ? $5 : 1):0:(sprintf("%.3g", $3)) with labels left offset 0.5,0 font ",11"
