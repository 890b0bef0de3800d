# Times BoomSpikeSlab for benchmarks/ssvs.py, under the same g-prior as insitu uses there.
# Arguments: a file of doubles holding [X y] by column, its rows, and the prior inclusion probability.
# Each line of input, "SWEEPS SEED ADAPTIVE", is answered with the seconds and the inclusion probabilities.
suppressPackageStartupMessages(library(BoomSpikeSlab))

arguments <- commandArgs(trailingOnly = TRUE)
table <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
table <- scale(matrix(table, nrow = as.integer(arguments[2])), scale = FALSE)
x <- table[, -ncol(table)]
y <- table[, ncol(table)]

# One row's worth of prior information, with no shrinkage to the diagonal, is Zellner's prior with g = n.
prior <- SpikeSlabPrior(
  x, y,
  prior.information.weight = 1, diagonal.shrinkage = 0, optional.coefficient.estimate = rep(0, ncol(x)),
  prior.inclusion.probabilities = rep(as.numeric(arguments[3]), ncol(x))
)

input <- file("stdin", "r")
while (length(request <- scan(input, nlines = 1, quiet = TRUE))) {
  options <- SsvsOptions(adaptive.cutoff = if (request[3]) 0 else Inf)
  # The compiled sampler alone: lm.spike would add a model frame and the likelihood of every draw.
  start <- Sys.time()
  fit <- .Call(
    BoomSpikeSlab:::analysis_common_r_do_spike_slab,
    x, y, prior, "gaussian", as.integer(request[1]), 0L, options, as.integer(request[2])
  )
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  kept <- fit$beta[seq_len(nrow(fit$beta)) > nrow(fit$beta) / 10, , drop = FALSE]
  cat(seconds, colMeans(kept != 0), "\n")
  flush(stdout())
}
