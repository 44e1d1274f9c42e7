"""Where labels come from: a column, a table or query with times, a statistic of the edges, or drawn negatives."""
