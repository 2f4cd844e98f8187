# Expected values for the formula terms, on data.csv from make_values.R. Run it here: Rscript make_terms.R
library(splines)
d <- na.omit(read.csv("data.csv"))
new <- data.frame(x = c(0.05, 1, 2.5, 7), z1 = c(-4, 0, 1, 5), z2 = c(1, 2, 0, -1))
terms <- c("ns(x, 1)", "ns(x, df = 4)", "ns(x, knots = c(1, 2))", "bs(x, df = 6)", "bs(pmin(x, 1.2), df = 7)",
           "poly(x, z1, degree = 3)", "poly(x, z1, z2, degree = 2)")
rows <- lapply(terms, function(term) {
  fit <- lm(reformulate(term, "y"), d)
  data.frame(term, value = c(coef(fit), suppressWarnings(predict(fit, new))))
})
write.csv(do.call(rbind, rows), "terms.csv", row.names = FALSE)
