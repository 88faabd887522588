package engine

// The simulator's engine imports this package, so only the external tests can
// import it. They hold it to the same contract as Badger, with these helpers.
var (
	CheckAgainstModel = checkAgainstModel
	CheckRefusals     = checkRefusals
	WriteSequence     = writeSequence
	Survivors         = survivors
)
