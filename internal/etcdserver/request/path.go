package request

// Path is a member's parts of this package, joined together. A service keeps those that it uses.
type Path struct {
	Waiter     *Waiter
	Views      *Views
	Authorizer *Authorizer
	Reader     *Reader
	Writer     *Writer
	InFlight   *InFlight
	Leadership *Leadership
}
