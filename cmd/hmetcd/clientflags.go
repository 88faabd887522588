package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hmetcd/hmetcd/internal/compat/config"
)

// connectTimeout is the default --dial-timeout. It keeps a long --command-timeout from being spent
// on endpoints that are silent.
const connectTimeout = 30 * time.Second

// target is the members that a command calls, its TLS settings and login, and how long it waits to
// connect.
type target struct {
	endpoints config.URLs
	as        config.Client
	timeout   time.Duration
}

// addTargetFlags adds etcdctl's connection flags to a command. The function that it returns reads
// them once they are parsed.
func addTargetFlags(cmd *cobra.Command) (read func() (target, error)) {
	list := cmd.Flags().StringArray("endpoints", []string{"127.0.0.1:2379"}, "members' client `URLs`, with or without http:// or https://")
	config.AddClientFlags(cmd.Flags())
	timeout := cmd.Flags().Duration("dial-timeout", connectTimeout, "how long to wait for a member to answer")
	plain := cmd.Flags().Bool("insecure-transport", true, "use no TLS for an endpoint without a scheme, unless another flag asks for it")
	return func() (to target, err error) {
		if err := fromEnvironment(cmd, "endpoints", "cacert", "cert", "key", "insecure-skip-tls-verify", "insecure-transport",
			"user", "password", "dial-timeout"); err != nil {
			return to, err
		}
		if to.as, err = config.ReadClient(cmd.Flags()); err != nil {
			return to, err
		}
		joined := strings.Join(*list, ",")
		if to.endpoints, err = config.Endpoints(joined, to.as.Secure() || !*plain); err != nil {
			return to, usagef(cmd, "invalid --endpoints %q: %v", joined, err)
		}
		to.timeout = *timeout
		if to.timeout <= 0 {
			return to, usagef(cmd, "invalid --dial-timeout %v: use a positive duration", to.timeout)
		}
		return to, nil
	}
}

// result is a command's answer in both output formats: as text, and as a value to encode in JSON.
type result struct {
	text string
	json any
}

type printer func(result) error

// addFormatFlag adds --write-out, whose default is named textFormat. "table" and "simple" both
// print a result's text.
func addFormatFlag(cmd *cobra.Command, textFormat string) (read func() (printer, error)) {
	format := cmd.Flags().StringP("write-out", "w", textFormat, "output `format`: "+textFormat+" or json")
	return func() (printer, error) {
		switch err := fromEnvironment(cmd, "write-out"); {
		case err != nil:
			return nil, err
		case *format == "json":
			return func(r result) error { return json.NewEncoder(cmd.OutOrStdout()).Encode(r.json) }, nil
		case *format == "table" || *format == "simple":
			return func(r result) error {
				_, err := fmt.Fprint(cmd.OutOrStdout(), r.text)
				return err
			}, nil
		}
		return nil, usagef(cmd, "invalid --write-out %q: use %s or json", *format, textFormat)
	}
}

// fromEnvironment sets the named flags from etcdctl's environment variables, except those that were
// given on the command line.
func fromEnvironment(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		variable := config.Variable("ETCDCTL_", name)
		text := strings.TrimSuffix(os.Getenv(variable), "\r")
		if text == "" || cmd.Flags().Changed(name) {
			continue
		}
		if err := cmd.Flags().Set(name, text); err != nil {
			return usagef(cmd, "%s: %v", variable, err)
		}
	}
	return nil
}
