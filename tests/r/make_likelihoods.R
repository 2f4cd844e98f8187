# Expected values for AR(1) errors and GLMs, on data.csv from make_values.R. Run it here: Rscript make_likelihoods.R
save <- function(table, name) write.csv(table, paste0(name, ".csv"), row.names = FALSE)

# Lake Huron's level in feet, 1875 to 1972, from R's datasets package (Brockwell and Davis).
lake <- data.frame(year = as.numeric(time(LakeHuron)), level = as.numeric(LakeHuron))
save(lake, "lake")
rows <- list()
for (gaps in c(FALSE, TRUE)) for (degree in 1:3) {
  level <- replace(lake$level, if (gaps) c(10, 50:53), NA)
  fit <- arima(level, c(1, 0, 0), xreg = poly(lake$year, degree), method = "ML", optim.control = list(reltol = 1e-14))
  rows[[length(rows) + 1]] <- data.frame(gaps, degree, rho = coef(fit)[[1]], mse = fit$sigma2, llf = fit$loglik, aic = fit$aic)
}
save(do.call(rbind, rows), "arima")

d <- na.omit(read.csv("data.csv"))
responses <- list(binomial = 1 * (d$y > median(d$y)), poisson = round(exp(d$y - 4)))
scope <- y ~ g + z1 + z2 + z3 + z4 + z5 + g:z1 + z2:z3
rows <- list()
for (family in names(responses)) for (method in c("forward", "backward", "both")) {
  d$y <- responses[[family]]
  path <- step(glm(if (method == "forward") y ~ 1 else scope, family, d), scope, direction = method, trace = 0)$anova
  rows[[length(rows) + 1]] <- data.frame(family, method, deviance = path[["Resid. Dev"]], aic = path$AIC)
}
save(do.call(rbind, rows), "glm_step")
