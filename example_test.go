package hmetcd_test

import (
	"context"
	"fmt"
	"log"

	"github.com/hmetcd/hmetcd"
)

func Example() {
	ctx := context.Background()
	cluster, err := hmetcd.Start(ctx, hmetcd.Options{})
	if err != nil {
		log.Fatal(err)
	}
	client := cluster.Client()

	if _, err := client.Put(ctx, "greeting", "hello"); err != nil {
		log.Fatal(err)
	}
	found, err := client.Get(ctx, "greeting")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s at revision %d\n", found.Kvs[0].Value, found.Header.Revision)

	if err := cluster.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: hello at revision 2
}
