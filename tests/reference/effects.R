# R's answers for margins, tests, profiles and influence, on the repeated rows of families.csv.
# Run it in this folder: Rscript effects.R. Averages come from predict(), and their gradients from numDeriv.
suppressMessages({library(MASS); library(ordinal); library(survey); library(sandwich); library(numDeriv)
                  library(nnet); library(jsonlite)})
d <- read.csv("families.csv")
d$g <- factor(d$g)
d$grade <- factor(d$grade, c("poor", "fair", "good", "top"))
rows <- d[rep(seq_len(nrow(d)), d$f), ]
tight <- glm.control(1e-14, 200)
out <- list()

# `mean_at(b, frame)` has a column for each outcome.
averages <- function(b, v, mean_at, frame, units) {
  average <- function(b, ...) colSums(units * as.matrix(mean_at(b, modifyList(frame, list(...))))) / sum(units)
  at <- function(b, level) average(b, g = factor(rep(level, nrow(frame)), levels(d$g)))
  values <- list(margins = function(b) c(at(b, "a"), at(b, "b"), at(b, "c")),
                 ratio = function(b) c(at(b, "b"), at(b, "c")) / at(b, "a"),
                 slope = function(b) (average(b, x = frame$x + 1e-4) - average(b, x = frame$x - 1e-4)) / 2e-4)
  lapply(values, function(f) {
    j <- jacobian(f, b, method.args = list(d = 0.01, eps = 0.01))
    list(estimate = unname(f(b)), se = sqrt(diag(j %*% v %*% t(j))))
  })
}
eta <- function(b, frame) model.matrix(~ x * g, frame) %*% b
of_glm <- function(fit, units, v = vcov(fit), frame = rows)
  averages(coef(fit), v, function(b, frame) family(fit)$linkinv(eta(b, frame)), frame, units)

probit <- glm(cbind(s, m - s) ~ x * g, binomial("probit"), rows, control = tight)
out$averages$probit <- of_glm(probit, rows$m)
out$averages$clustered <- of_glm(probit, rows$m, vcovCL(probit, rows$site, type = "HC0"))
counts <- function(terms) glm.nb(update(terms, k ~ . + offset(log(t))), rows, control = glm.control(1e-12, 200))
out$averages$negative_binomial <- of_glm(counts(~ x * g), rows$t)
gamma <- glm(v ~ x * g, Gamma("inverse"), rows, weights = t, control = tight)
out$averages$gamma <- of_glm(gamma, rep(1, nrow(rows)))
design <- svydesign(~site, strata = ~stratum, weights = ~pw, fpc = ~sites, data = d)
by_design <- function(terms) svyglm(update(terms, k ~ . + offset(log(t))), design, family = quasipoisson, control = tight)
out$averages$survey <- of_glm(by_design(~ x * g), d$pw * d$t, frame = d)
nominal <- function(terms) multinom(update(terms, grade ~ .), rows, Hess = TRUE, reltol = 1e-16, maxit = 1000, trace = FALSE)
fit <- nominal(~ x * g)
shares <- function(b, frame) prop.table(cbind(1, exp(eta(matrix(b, 6), frame))), 1)
out$averages$multinomial <- averages(c(t(coef(fit))), vcov(fit), shares, rows, rep(1, nrow(rows)))
ordered <- function(terms) clm(update(terms, grade ~ .), data = rows, control = list(gradTol = 1e-10))
fit <- ordered(~ x * g)
shares <- function(b, frame) t(diff(rbind(0, plogis(outer(b[1:3], c(eta(c(0, b[-(1:3)]), frame)), "-")), 1)))
out$averages$ordinal <- averages(coef(fit), vcov(fit), shares, rows, rep(1, nrow(rows)))

# Each term of x * g, after all that do not contain it.
each_term <- function(height) {
  h <- sapply(c(~g, ~x, ~ x + g, ~ x * g), height)
  c(h[3] - h[1], h[3] - h[2], h[4] - h[3])
}
ratios <- function(refit) each_term(function(terms) 2 * c(logLik(refit(terms))))
out$anova$probit <- ratios(function(terms) update(probit, update(terms, cbind(s, m - s) ~ .)))
out$anova$negative_binomial <- ratios(counts)
out$anova$multinomial <- ratios(nominal)
out$anova$ordinal <- ratios(ordered)
out$anova$gamma <- each_term(function(terms) -deviance(update(gamma, update(terms, v ~ .)))) /
  c(1, 2, 2) / summary(gamma)$dispersion
test <- regTermTest(by_design(~ x * g), ~ x:g)
out$survey_test <- list(statistic = c(test$Ftest), df = test$df, df_resid = test$ddf, p_value = c(test$p))

# A profile's ends, where the height of the model with the coefficient of x in an offset has fallen enough.
ends <- function(b, height, fall = qchisq(0.95, 1)) {
  gap <- function(value) height(b) - height(value) - fall
  c(uniroot(gap, b - c(0.4, 0), tol = 1e-10, extendInt = "downX")$root, uniroot(gap, b + c(0, 0.4), tol = 1e-10, extendInt = "upX")$root)
}
held <- function(refit) function(b) { rows$fixed <<- b * rows$x; 2 * c(logLik(refit())) }
out$profile$probit <- ends(coef(update(probit, . ~ x + g))["x"], held(function() update(probit, . ~ g + offset(fixed))))
out$profile$negative_binomial <- ends(coef(counts(~ x + g))["x"], held(function() counts(~ g + offset(fixed))))
out$profile$ordinal <- ends(coef(ordered(~ x + g))["x"], held(function() ordered(~ g + offset(fixed))))

first <- !duplicated(rep(seq_len(nrow(d)), d$f))
measures <- function(fit) lapply(list(leverage = hatvalues(fit), std_deviance = rstandard(fit),
  std_pearson = rstandard(fit, type = "pearson"), cooks_distance = cooks.distance(fit)), function(v) unname(v[first][1:8]))
out$influence <- list(probit = measures(probit), gamma = measures(gamma), negative_binomial = measures(counts(~ x * g)))

writeLines(paste0("{\n", paste0('"', names(out), '": ', sapply(out, toJSON, digits = I(10)), collapse = ",\n"), "\n}"),
           "effects.json")
