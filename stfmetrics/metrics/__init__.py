"""One module for each family of scores, holding its statistic and its formulas."""
