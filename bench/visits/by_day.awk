# Prints each day of an access log with its views and its distinct client addresses.
{
    day = substr($4, 2, 11)
    views[day]++
    if (!seen[day, $1]++)
        visitors[day]++
}

END {
    for (day in views)
        print day, views[day], visitors[day]
}
