# Makes answers.json: tables, and lme4's answers for their repeated rows. Run it in this folder.
suppressMessages({library(lme4); library(jsonlite)})
set.seed(11)

case <- function(name, link, groups, each, most, sd) {
  rows <- groups * each
  table <- data.frame(
    unit = rep(seq_len(groups), each), x = round(rnorm(rows), 2), o = round(runif(rows, 0, 0.5), 2),
    w = sample(most, rows, TRUE), f = sample(c(1, 1, 1, 2), rows, TRUE)
  )
  eta <- -0.6 + 0.5 * table$x + table$o + rnorm(groups, 0, sd)[table$unit]
  family <- if (link == "log") poisson() else binomial(link)
  mean <- family$linkinv(eta)
  table$y <- if (link == "log") rpois(rows, table$w * mean) else rbinom(rows, table$w, mean)
  long <- table[rep(seq_len(rows), table$f), ]
  formula <- if (link == "log") y ~ x + offset(o + log(w)) else cbind(y, w - y) ~ x + offset(o)
  control <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-10))
  fit <- glmer(update(formula, . ~ . + (1 | unit)), long, family, control, nAGQ = 50)
  spread <- unname(getME(fit, "theta"))
  # With several nodes lme4 leaves the constants out of its likelihood, so integrate it here.
  fixed <- predict(fit, re.form = NA)
  density <- function(u, own) {
    mean <- family$linkinv(fixed[own] + spread * u)
    y <- long$y[own]
    prod(if (link == "log") dpois(y, mean) else dbinom(y, long$w[own], mean)) * dnorm(u)
  }
  nodes <- seq(-9, 9, 0.005)
  group <- function(own) log(0.005 * sum(sapply(nodes, density, own = own)))
  list(
    name = name, link = link, table = as.list(table), sd = spread, coef = unname(fixef(fit)),
    se = unname(sqrt(diag(as.matrix(vcov(fit))))),
    log_likelihood = sum(sapply(split(seq_len(nrow(long)), long$unit), group))
  )
}

cases <- list(
  case("logit", "logit", 10, 3, 12, 0.9),
  case("probit", "probit", 10, 3, 12, 0.6),
  case("cloglog", "cloglog", 10, 3, 12, 0.6),
  case("counts", "log", 10, 3, 9, 0.8),
  case("single trials in very different groups", "logit", 25, 3, 1, 2.5)
)
writeLines(toJSON(cases, digits = 12, auto_unbox = TRUE, pretty = TRUE), "answers.json")
