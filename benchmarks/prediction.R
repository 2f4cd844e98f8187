# Rscript prediction.R DATA.csv OUT.csv, for prediction.py.
# The data has the response `y` and the column `fold`. The output has mgcv's prediction of each row
# from the other folds, and the processor seconds of the fit that made it.
suppressPackageStartupMessages(library(mgcv))

MIN_DISTINCT <- 12  # a smooth needs more distinct values than basis functions
DEFAULT_BASIS <- 10  # mgcv's own default
MIN_BASIS <- 3  # the least that a cubic regression spline takes
COLUMNS_PER_ROW <- 0.4  # bam refuses a model with more coefficients than rows

paths <- commandArgs(trailingOnly = TRUE)
data <- read.csv(paths[1], stringsAsFactors = TRUE)

terms <- setdiff(names(data), c("y", "fold"))
is_curve <- vapply(data[terms], \(x) is.numeric(x) && length(unique(x)) >= MIN_DISTINCT, TRUE)
affordable <- floor(COLUMNS_PER_ROW * nrow(data) / sum(is_curve))
basis <- min(DEFAULT_BASIS, max(MIN_BASIS, affordable))
terms[is_curve] <- paste0("s(", terms[is_curve], ", bs = 'cr', k = ", basis, ")")

result <- data.frame(prediction = rep(NA, nrow(data)), seconds = NA)
for (held_out in split(seq_len(nrow(data)), data$fold)) {
  time <- system.time(fit <- bam(reformulate(terms, "y"), data = data[-held_out, ], select = TRUE))
  result$prediction[held_out] <- predict(fit, data[held_out, ])
  result$seconds[held_out] <- time[["user.self"]] + time[["sys.self"]]
}
write.csv(result, paths[2], row.names = FALSE)
