# R's means, errors and quartiles for surveys of families.csv.
# Run it in this folder: Rscript description.R.
suppressMessages({library(survey); library(jsonlite)})
d <- read.csv("families.csv")
d$old <- d$x > 1
d$gappy <- ifelse(d$m %% 4 == 0, NA, d$x)
designs <- list(
  weights = svydesign(~1, weights = ~pw, data = d),
  strata = svydesign(~1, strata = ~stratum, fpc = ~people, weights = ~pw, data = d),
  clusters = svydesign(~site, strata = ~stratum, fpc = ~sites, weights = ~pw, data = d),
  replicates = svrepdesign(data = d, weights = ~pw, repweights = "w[0-9]+", type = "BRR", mse = TRUE)
)
both <- function(found) list(mean = unname(coef(found)), se = as.vector(unname(unlist(SE(found)))))
out <- lapply(designs, function(design) list(
  v = c(both(svymean(~v, design)), sd = sqrt(unname(coef(svyvar(~v, design)))),
        quartiles = list(unname(coef(svyquantile(~v, design, c(0.25, 0.5, 0.75), ci = FALSE))))),
  g = both(svymean(~g, design)),
  gappy = both(svymean(~gappy, design, na.rm = TRUE)),
  by = both(svyby(~v, ~g, design, svymean)),
  levels_by = both(svyby(~g, ~old, design, svymean)),
  subset = both(svymean(~v, subset(design, site > 2 & x > 0.5))),
  rate = both(svyratio(~k, ~t, design))
))
write_json(out, "description.json", digits = 13, auto_unbox = TRUE)
