# Writes tabulation.json from families.csv. Run it in this folder: Rscript tabulation.R
library(survey)
d <- read.csv("families.csv")
names(d)[names(d) == "g"] <- "group"  # svyglm has a variable of its own called g.
d$old <- ifelse(d$x > 1, "yes", "no")
d$lone <- ifelse(d$site == 1, 9, d$stratum)
replicates <- d[paste0("w", 1:12)]
designs <- list(
  weights = svydesign(~1, weights = ~pw, data = d),
  strata = svydesign(~1, strata = ~stratum, fpc = ~people, weights = ~pw, data = d),
  clusters = svydesign(~site, strata = ~stratum, fpc = ~sites, weights = ~pw, data = d),
  replicates = svrepdesign(
    data = d, weights = ~pw, repweights = replicates, type = "other", mse = TRUE,
    scale = 1, rscales = rep(c(0.3, 0.35), 6)
  ),
  adjust = svydesign(~site, strata = ~lone, weights = ~pw, data = d),
  average = svydesign(~site, strata = ~lone, weights = ~pw, data = d)
)

figures <- function(design) {
  df <- degf(design)
  total <- svytotal(~ v + group, design)
  mean <- svymean(~v, design, deff = "replace")
  test <- svychisq(~ group + old, design)
  quantile <- svyquantile(~v, design, c(0.3, 0.5), alpha = 0.2)$v
  list(
    total = cbind(coef(total), SE(total), confint(total, df = df, level = 0.8)),
    mean = c(confint(mean, df = df, level = 0.8), deff(mean)),
    quantile = quantile[, 1:3],
    test = unname(c(test$statistic, test$parameter, test$p.value)),
    cell_se = unname(SE(svymean(~ interaction(old, group), design)))
  )
}

answers <- lapply(names(designs), function(name) {
  options(survey.lonely.psu = if (name %in% c("adjust", "average")) name else "fail")
  design <- designs[[name]]
  list(
    all = figures(design),
    part = figures(subset(design, k > 2)),
    fit = unname(SE(svyglm(v ~ x, design)))
  )
})
names(answers) <- names(designs)
jsonlite::write_json(answers, "tabulation.json", digits = 12)
