package config

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Store is a store's settings. Of its Config, only the name, the directories, the peer URLs and
// TLS, Raft's timing, the corruption check and the log are set.
type Store struct {
	*Config
	// Join is the client URLs of some members, and Client is how to connect to them.
	Join   URLs
	Client Client
}

// Client is the TLS settings and the login with which a store or a command connects to members'
// client URLs.
type Client struct {
	CACert, Cert, Key string
	SkipVerify        bool
	// User is a name, or name:password if Password is empty.
	User, Password string
}

// Secure reports whether the settings ask for TLS.
func (c Client) Secure() bool { return c.CACert != "" || c.Cert != "" || c.SkipVerify }

// Login returns the user's name and password.
func (c Client) Login() (name, password string) {
	if c.Password != "" {
		return c.User, c.Password
	}
	name, password, _ = strings.Cut(c.User, ":")
	return name, password
}

// Check fails with an *Error if the settings are incomplete.
func (c Client) Check() error {
	switch {
	case (c.Cert == "") != (c.Key == ""):
		return errorf("--cert and --key go together; give both or neither")
	case c.User == "" && c.Password != "":
		return errorf("--password needs --user")
	case c.User != "" && c.Password == "" && !strings.Contains(c.User, ":"):
		return errorf("--user needs a password; write it as name:password, or give --password")
	}
	return nil
}

// settings returns a Client's settings, under etcdctl's names for them.
func (c *Client) settings() table {
	return table{
		{"cacert", "", "`path` of the authorities that must have signed a member's certificate", text(&c.CACert, anyText)},
		{"cert", "", "`path` of the certificate shown to a member's client URL", text(&c.Cert, anyText)},
		{"key", "", "`path` of the key for --cert", text(&c.Key, anyText)},
		{"insecure-skip-tls-verify", "false", "accept any certificate at a member's client URL", boolean(&c.SkipVerify)},
		{"user", "", "`name[:password]` to log in with", text(&c.User, anyText)},
		{"password", "", "the user's `password`", text(&c.Password, anyText)},
	}
}

// AddClientFlags defines a command's flags for a Client.
func AddClientFlags(flags *pflag.FlagSet) { new(Client).settings().addFlags(flags) }

// ReadClient reads the flags that AddClientFlags defined. It fails with an *Error.
func ReadClient(flags *pflag.FlagSet) (c Client, err error) {
	for _, s := range c.settings() {
		text := flags.Lookup(s.name).Value.String()
		if err := s.set(text); err != nil {
			return c, errorf("invalid --%s %q: %v", s.name, text, err)
		}
	}
	return c, c.Check()
}

// storeRequired returns the settings that a store must be given. They have no defaults, because a
// member's defaults would collide with a member on the same machine.
func (d *draft) storeRequired() table {
	return table{
		{"join", "", "client `URLs` of one or more members", several(&d.join, anyText)},
		{"name", "", "the `name` under which this store was added", text(&d.Name, nonEmpty)},
		{"listen-peer-urls", "", "`URLs` to accept other nodes on", several(&d.ListenPeerURLs, listenURLs)},
	}
}

func (d *draft) storeSettings() table {
	return slices.Concat(d.storeRequired(), d.nodeSettings(), d.client.settings(), d.peerTLSSettings(), d.logSettings())
}

// AddStoreFlags defines a flag for every setting of a store.
func AddStoreFlags(flags *pflag.FlagSet) { new(draft).storeSettings().addFlags(flags) }

// LoadStore is Load for a store.
func LoadStore(flags *pflag.FlagSet, environ []string) (*Store, error) {
	d := &draft{Config: Config{CatchUpEntries: defaultCatchUpEntries}}
	if err := d.gather(d.storeSettings(), flags, environ); err != nil {
		return nil, err
	}
	for _, s := range d.storeRequired() {
		if !d.given.has(s.name) {
			return nil, errorf("a store needs --%s; hmetcd store add prints the whole command", s.name)
		}
	}
	if err := d.read(d.storeSettings()); err != nil {
		return nil, err
	}
	join, err := Endpoints(d.join, d.client.Secure())
	if err != nil {
		return nil, errorf("invalid %s %q: %v", d.given.origin("join"), d.join, err)
	}
	if err := d.client.Check(); err != nil {
		return nil, err
	}
	if err := d.settleNode(); err != nil {
		return nil, err
	}
	return &Store{&d.Config, join, d.client}, nil
}
