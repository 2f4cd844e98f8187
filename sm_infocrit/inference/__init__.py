"""What follows the choice: predictions, errors, intervals, tests, averages and forecasts."""
