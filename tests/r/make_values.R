# Writes the data and the expected values in this folder. Run it here: Rscript make_values.R (needs leaps).
library(splines)
save <- function(table, name) write.csv(table, paste0(name, ".csv"), row.names = FALSE)

set.seed(1)
n <- 80
d <- data.frame(x = round(rlnorm(n, 0, 0.5), 4), g = sample(letters[1:3], n, TRUE), w = round(runif(n, 0.5, 3), 2),
                unit = rep(1:10, each = 8))
for (j in 1:7) d[[paste0("z", j)]] <- round(rnorm(n) + 0.6 * d$x, 3)
d$y <- round(5 + sin(2 * d$x) + 0.5 * (d$g == "b") * d$z1 + 0.3 * d$z2 - 0.15 * d$z3 + rnorm(n, 0, 0.5), 4)
d$x[c(3, 40)] <- NA
d$y[7] <- NA
save(d, "data")
kept <- na.omit(d)

row_of <- function(name, formula, degree, weights) {
  rows <- if (name == "spline") d else kept  # bs places its knots on all the x present
  rows$k <- if (weights) rows$w else 1
  fit <- lm(as.formula(sub("D", degree, formula)), rows, weights = k)
  e <- weighted.residuals(fit)
  data.frame(case = name, degree, n_params = fit$rank, mse = mean(e^2), llf = as.numeric(logLik(fit)), aic = AIC(fit),
             bic = BIC(fit), loocv = mean((e / (1 - hatvalues(fit)))^2), rsquared_adj = summary(fit)$adj.r.squared)
}
table_of <- function(name, formula, degrees, weights = FALSE) {
  do.call(rbind, lapply(degrees, function(degree) row_of(name, formula, degree, weights)))
}
save(rbind(table_of("plain", "y ~ poly(x, D)", 1:6), table_of("controls", "log(y) ~ poly(x, D) * g + z1", 1:3),
           table_of("no_intercept", "y ~ 0 + poly(x, D)", 1:4), table_of("no_margin", "y ~ poly(x, D):z1", 1:4),
           table_of("weighted", "y ~ poly(x, D) + g", 1:5, TRUE), table_of("spline", "y ~ bs(x, df = D)", 3:7)), "tables")

basis <- poly(kept$x, 5)
save(data.frame(x = c(0.1, 1, 2.5, 7), predict(basis, c(0.1, 1, 2.5, 7))), "poly")

largest <- y ~ g + z1 + z2 + z3 + z4 + z5 + z6 + z7 + g:z1 + g:z2 + z2:z3
paths <- NULL
for (method in c("forward", "backward", "both")) for (criterion in c("aic", "bic")) {
  start <- lm(if (method == "forward") y ~ 1 else largest, kept)
  found <- step(start, largest, direction = method, trace = 0, k = if (criterion == "aic") 2 else log(nrow(kept)))
  paths <- rbind(paths, data.frame(method, criterion, rss = found$anova[["Resid. Dev"]]))
}
save(paths, "step")

subsets <- summary(leaps::regsubsets(y ~ z1 + z2 + z3 + z4 + z5 + z6 + z7, kept, nvmax = 7))
save(data.frame(rss = subsets$rss, mallows_cp = subsets$cp), "leaps")
