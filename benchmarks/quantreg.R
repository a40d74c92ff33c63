# A path of quantile lassos by quantreg's interior point method. It writes its CPU seconds, and then the coefficients.
folder <- commandArgs(trailingOnly = TRUE)[1]
read <- function(name) readBin(file.path(folder, name), "double", file.size(file.path(folder, name)) / 8)
y <- read("y")
X <- cbind(1, matrix(read("X"), length(y)))
suppressMessages(library(quantreg))
# quantreg's penalty is half its lambda.
fit <- function(lam) rq.fit.lasso(X, y, read("tau"), c(0, rep(2 * lam, ncol(X) - 1)), eps = read("tolerance"))$coefficients
seconds <- system.time(coefs <- sapply(read("lams"), fit))
writeBin(c(seconds[["user.self"]], as.vector(coefs)), file.path(folder, "result"))
