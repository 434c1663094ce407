# What the charts share. `rows` holds tab-separated data, with a block for each panel.
rows = system('printf %s "$CHART_DATA"')
file = system('printf %s "$CHART_FILE"')
set datafile separator tab
stats rows using 3 nooutput
panels = int(system('cut -f 1 "$CHART_DATA" | uniq | grep -c .'))
lines = STATS_records
canvas(height) = sprintf("set terminal svg size 900,%d font 'sans-serif,12' noenhanced background 'white'; set output file", height)

blue = 0x1f6fb2
grey = 0xa8adb3
red = 0xc8442f
is_cpool(name) = name[1:5] eq "cpool"

set border 1 linecolor rgb grey
set xtics nomirror textcolor rgb "#555555"
set ytics nomirror scale 0 textcolor rgb "#222222"
set grid xtics linecolor rgb "#e4e4e4" dashtype solid
set style fill solid noborder
set errorbars 0
unset key
