package loop

const SpareWorkers = spareWorkers
