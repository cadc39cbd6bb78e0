# R's answers for the families with extra parameters or several outcomes, and for surveys.
# Run it in this folder: Rscript families.R. It makes families.csv, and fits its repeated rows.
suppressMessages({library(MASS); library(VGAM); library(ordinal); library(survey); library(sandwich)
                  library(statmod); library(mgcv); library(nnet); library(jsonlite)})
set.seed(20)
n <- 90
d <- data.frame(x = round(runif(n, 0, 2), 2), g = rep(c("a", "b", "c"), 30), f = sample(1:3, n, TRUE),
                t = round(runif(n, 0.5, 2), 1), m = sample(4:15, n, TRUE), site = rep(1:18, each = 5))
signal <- 0.5 * d$x + 0.4 * (d$g == "b")
d$k <- rnbinom(n, mu = 2 * d$t * exp(signal), size = 2)
d$s <- rbinom(n, d$m, rbeta(n, 5 * plogis(signal - 1), 5 * plogis(1 - signal)))
d$r <- rbinom(n, d$m, 0.15 + 0.2 * signal)
d$cost <- round(rgamma(n, 2 * rpois(n, d$t * exp(signal) / 2), scale = 40), 2)
d$v <- round(rgamma(n, 20, 20 / (1 + signal)), 2)
d$grade <- cut(signal + rlogis(n), c(-Inf, -0.5, 0.7, 1.8, Inf), c("poor", "fair", "good", "top"))
d$pw <- round(runif(n, 5, 20), 1)
d$stratum <- (d$site - 1) %/% 6
d$sites <- c(6, 20, 45)[d$stratum + 1]
d$people <- c(100, 400, 31)[d$stratum + 1]
for (r in 1:12) d[[paste0("w", r)]] <- round(d$pw * sample(c(0.3, 1, 1.7), n, TRUE), 2)
write.csv(d, "families.csv", row.names = FALSE, quote = FALSE)

rows <- d[rep(seq_len(n), d$f), ]
tight <- glm.control(1e-14, 200)
se <- function(v) unname(sqrt(diag(v)))
both <- function(fit, v = vcov(fit), ...) list(coef = unname(coef(fit)), se = se(v), ...)
clustered <- function(fit) se(vcovCL(fit, rows$site, type = "HC0"))
out <- list()

fit <- glm.nb(k ~ x + g + offset(log(t)), rows, control = glm.control(1e-12, 200))
out$negative_binomial <- both(fit, parameters = fit$theta, deviance = deviance(fit), aic = AIC(fit),
                              null_deviance = fit$null.deviance,
                              pearson_chi2 = sum(residuals(fit, "pearson")^2))
out$negative_binomial_clustered <- list(se = clustered(fit))

X <- model.matrix(~ x + g, rows)
height <- function(b) sum(dbetabinom(rows$s, rows$m, plogis(X %*% b[1:4]), plogis(b[5]), log = TRUE))
fit <- vglm(cbind(s, m - s) ~ x + g, betabinomial(zero = 2), rows, epsilon = 1e-13, maxit = 200)
b <- unname(coef(fit)[c(1, 3:5, 2)])
curvature <- optimHess(b, height, control = list(ndeps = rep(1e-4, 5)))
out$beta_binomial <- list(coef = b[1:4], se = se(solve(-curvature))[1:4], parameters = plogis(b[5]),
                          log_likelihood = height(b))

tweedie_at <- function(p) glm(cost / t ~ x + g, statmod::tweedie(p, 0), rows, weights = t, control = tight)
fit <- tweedie_at(1.4)
out$tweedie_at <- both(fit, deviance = deviance(fit), dispersion = summary(fit)$dispersion)
profile <- function(p) {
  mu <- fitted(tweedie_at(p))
  at <- function(phi) sum(mapply(function(y, m, w) ldTweedie(y, m, p, exp(phi) / w)[1], rows$cost / rows$t, mu, rows$t))
  optimize(at, c(0, 6), maximum = TRUE, tol = 1e-9)$objective
}
best <- optimize(profile, c(1.1, 1.9), maximum = TRUE, tol = 1e-9)
out$tweedie <- both(tweedie_at(best$maximum), parameters = best$maximum, log_likelihood = best$objective)
out$amount_poisson <- both(glm(cost / t ~ x + g, quasipoisson, rows, weights = t, control = tight))

out$log <- both(glm(cbind(r, m - r) ~ x + g, binomial("log"), rows, start = c(-2, 0, 0, 0), control = tight))
out$identity <- both(glm(cbind(r, m - r) ~ x + g, binomial("identity"), rows, start = c(0.2, 0, 0, 0), control = tight))
out$inverse_squared <- both(glm(v ~ x + g, inverse.gaussian, rows, control = tight))

fit <- multinom(grade ~ x + g, rows, Hess = TRUE, reltol = 1e-16, maxit = 1000, trace = FALSE)
out$multinomial <- list(coef = c(t(coef(fit))), se = se(vcov(fit)), aic = AIC(fit))
for (link in c("logit", "probit", "cloglog")) {
  fit <- clm(grade ~ x + g, data = rows, link = link, control = list(gradTol = 1e-10))
  out[[paste0("ordinal_", link)]] <- both(fit, aic = AIC(fit))
}

by_design <- function(design) {
  fit <- svyglm(k ~ x + g + offset(log(t)), design, family = quasipoisson, control = tight)
  both(fit, df_resid = fit$df.residual)
}
of_sites <- svydesign(~site, strata = ~stratum, weights = ~pw, fpc = ~sites, data = d)
out$survey_clusters <- by_design(of_sites)
out$survey_subpopulation <- by_design(subset(of_sites, x > 1.2))
out$survey_rows <- by_design(svydesign(~1, strata = ~stratum, weights = ~pw, fpc = ~people, data = d))
replicated <- svrepdesign(data = d, weights = ~pw, repweights = "^w[0-9]+", type = "other", scale = 4 / 12,
                          rscales = 1, mse = TRUE)
by_replicates <- function(design) {
  refit <- function(w, data) coef(glm(k ~ x + g + offset(log(t)), quasipoisson, cbind(data, w), weights = w, control = tight))
  both(withReplicates(design, refit))
}
out$survey_replicates <- by_replicates(replicated)
out$survey_replicates_subpopulation <- by_replicates(subset(replicated, x > 0.5))

writeLines(paste0("{\n", paste0('"', names(out), '": ', sapply(out, toJSON, digits = 12), collapse = ",\n"), "\n}"),
           "families.json")
