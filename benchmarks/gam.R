# Rscript gam.R FAMILY GROUPS CURVE ... < DATA.csv, for real_regressors.py.
# Prints as JSON the 95% band, the average slopes and the p-values of mgcv's gam by REML.
# Groups get a random effect, which the band leaves out. Counts get the quasi-Poisson family.
suppressPackageStartupMessages(library(mgcv))

arguments <- commandArgs(trailingOnly = TRUE)
family <- switch(arguments[1], poisson = quasipoisson(), binomial = binomial(), gaussian())
groups <- setdiff(arguments[2], "")
curves <- arguments[-(1:2)]
data <- read.csv(file("stdin"), stringsAsFactors = TRUE)

plain <- setdiff(names(data), c("y", groups, curves))
terms <- c(sprintf("s(%s, bs = 'cr')", curves), plain, sprintf("s(%s, bs = 're')", groups))
fit <- gam(reformulate(terms, "y"), family, data, method = "REML")
columns <- function(rows) predict(fit, rows, type = "lpmatrix", exclude = sprintf("s(%s)", groups))
linear <- function(matrix) drop(matrix %*% coef(fit))
half_width <- function(matrix) 1.96 * sqrt(rowSums((matrix %*% vcov(fit)) * matrix))

observed <- columns(data)
band <- list(
  lower = family$linkinv(linear(observed) - half_width(observed)),
  upper = family$linkinv(linear(observed) + half_width(observed))
)

slopes <- sapply(curves, function(name) {
  step <- 1e-5 * sd(data[[name]])
  sides <- lapply(c(step, -step), function(by) columns(replace(data, name, data[[name]] + by)))
  means <- sapply(sides, function(side) mean(family$linkinv(linear(side))))
  gradients <- lapply(sides, function(side) colMeans(side * family$mu.eta(linear(side))))
  half <- half_width(t(gradients[[1]] - gradients[[2]]))
  (means[1] - means[2] + c(-half, half)) / (2 * step)
})

tests <- anova(fit)
pvalues <- c(tests$s.pv[seq_along(curves)], tests$pTerms.pv)

numbers <- function(values) paste0("[", paste(values, collapse = ","), "]")
cat(
  '{"band": {"lower":', numbers(band$lower), ', "upper":', numbers(band$upper), "},",
  '"slopes": {"lower":', numbers(slopes[1, ]), ', "upper":', numbers(slopes[2, ]), "},",
  '"tests": {"term":', numbers(dQuote(c(curves, plain), FALSE)), ', "pvalue":', numbers(pvalues), "}}"
)
