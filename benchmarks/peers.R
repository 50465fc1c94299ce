# Run one R peer on a CSV file: Rscript peers.R PEER FILE ARGUMENTS...
# Prints the seconds that it took, start-up apart, and then its result, one number a line.
arguments <- commandArgs(trailingOnly = TRUE)
x <- as.matrix(read.csv(arguments[2], header = FALSE))
numbers <- as.integer(arguments[-(1:2)])
set.seed(1)

timed <- function(expression) {
  start <- proc.time()[["elapsed"]]
  capture.output(result <- expression)
  cat(proc.time()[["elapsed"]] - start, "\n")
  result
}

log_likelihood <- function(weights, components) {
  terms <- sapply(seq_along(weights), function(k) {
    whitened <- sweep(x, 2, components[[k]]$mu) %*% components[[k]]$rooti
    log(weights[k]) + sum(log(diag(components[[k]]$rooti))) - rowSums(whitened^2) / 2
  })
  peak <- terms[cbind(seq_len(nrow(x)), max.col(terms))]
  sum(peak + log(rowSums(exp(terms - peak))))
}

result <- switch(arguments[1],
  rnmixGibbs = {
    mcmc <- list(R = numbers[2], keep = 1, nprint = 0)
    fit <- timed(bayesm::rnmixGibbs(list(y = x), list(ncomp = numbers[1]), mcmc))$nmix
    sapply(seq_len(numbers[2]), function(i) log_likelihood(fit$probdraw[i, ], fit$compdraw[[i]]))
  },
  rDPGibbs = {
    mcmc <- list(R = numbers[1], keep = 1, nprint = 0)
    timed(bayesm::rDPGibbs(list(), list(y = x), mcmc))$Istardraw
  },
  Mclust = {
    suppressMessages(library(mclust))
    timed(Mclust(x, verbose = FALSE))$classification
  },
  MclustHeldOut = {
    suppressMessages(library(mclust))
    held <- seq(1, nrow(x), 5)
    fit <- timed(Mclust(x[-held, ], verbose = FALSE))
    dens(data = x[held, ], modelName = fit$modelName, parameters = fit$parameters, logarithm = TRUE)
  }
)
cat(format(as.numeric(result), digits = 15), sep = "\n")
