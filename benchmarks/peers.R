# One timed run of a peer in R. A tolerance of 0 means its defaults.
arguments <- commandArgs(trailingOnly = TRUE)
task <- arguments[1]
tolerance <- as.numeric(arguments[3])
read <- function(name) {
  file <- file.path(arguments[2], name)
  readBin(file, "double", file.size(file) / 8)
}
suppressMessages(library(switch(task, glasso = "glasso", als = , svd = "softImpute", "glmnet"), character.only = TRUE))
y <- read("y")
lams <- read("lams")
X <- read("X")
dim(X) <- c(length(y), length(X) / length(y))
tight <- function(default) if (tolerance > 0) tolerance else default
if (task %in% c("als", "svd")) X <- as(X, "Incomplete")

solve <- switch(task,
  glasso = function() glasso(X, lams, thr = tight(1e-4), penalize.diagonal = FALSE),
  als = ,
  svd = function() softImpute(X, rank.max = 15, lambda = lams, type = task, thresh = tight(1e-5), maxit = 500),
  multinomial = function() glmnet(X, factor(y), family = "multinomial", lambda = lams),
  patients = function() cv.glmnet(X, factor(y), family = "multinomial", lambda = lams, foldid = read("group") + 1),
  cox = function() glmnet(X, cbind(time = y, status = read("group")), family = "cox", lambda = lams, standardize = FALSE, thresh = tight(1e-7), maxit = 1e8),
  function() glmnet(X, y, family = task, lambda = lams, intercept = FALSE, standardize = FALSE, thresh = tight(1e-7), maxit = 1e8)
)
times <- c()
while (length(times) < as.numeric(arguments[4]) && sum(times) < as.numeric(arguments[5])) {
  times <- c(times, sum(system.time(fit <- solve())[c("user.self", "sys.self")]))
}
by_class <- function(fit) sapply(seq_along(lams), function(i) t(sapply(coef(fit), function(b) b[, min(i, ncol(b))])))
answer <- switch(task,
  glasso = fit$wi,
  als = ,
  svd = fit$u %*% (fit$d * t(fit$v)),
  multinomial = by_class(fit),
  patients = by_class(fit$glmnet.fit),
  as.matrix(fit$beta)[, pmin(seq_along(lams), ncol(fit$beta))]
)
writeBin(c(min(times), as.vector(answer)), file.path(arguments[2], "result"))
