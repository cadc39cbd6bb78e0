# Makes answers.json: tables, and metafor's answers for their repeated rows. Run it in this folder.
suppressMessages({library(metafor); library(jsonlite)})
set.seed(4)

case <- function(name, rows, tau, smallest) {
  table <- data.frame(
    x = round(runif(rows, 0, 10), 1), g = rep_len(c("a", "b", "c"), rows),
    v = signif(exp(runif(rows, log(smallest), 0)), 3), f = sample(3, rows, TRUE)
  )
  noise <- rnorm(rows, 0, sqrt(table$v + tau^2))
  table$y <- round(0.2 * table$x + if (tau > 0) noise else noise / 3, 3)
  long <- table[rep(seq_len(rows), table$f), ]
  fit <- rma(y, v, mods = ~ g + x, data = long, control = list(threshold = 1e-12, maxiter = 1000))
  names <- c("Intercept", "g[T.b]", "g[T.c]", "x")
  list(
    name = name, table = as.list(table), tau2 = fit$tau2,
    coef = as.list(setNames(coef(fit), names)), se = as.list(setNames(fit$se, names))
  )
}

cases <- list(
  case("heterogeneous", 14, 0.8, 0.05),
  case("homogeneous", 9, 0, 0.05),
  case("variances of all sizes", 20, 0.2, 1e-5)
)
writeLines(toJSON(cases, digits = 12, auto_unbox = TRUE, pretty = TRUE), "answers.json")
