//go:build browser

package browser

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// keepSplits stops empty regions from merging by themselves.
const keepSplits = "--region-merge-delay=1h"

func TestSplitsMergesAndFailuresAppear(t *testing.T) {
	c := harness.Start(t, harness.Subject(t), 3, keepSplits, "--region-replicas=3")
	c.StartStore("s0")
	leader := c.Leader()
	host := c.Except(leader)[0]
	page := open(t, host)
	page.await("#leader", leader.Name)
	page.await("#health", "4 of 4 nodes healthy")
	page.await("#nodes tr", "s0 store healthy")
	page.await("#region-count", "1 region")

	_, err := host.Client().Put(harness.Context(t), "key", "value")
	harness.Check(t, "putting", err)
	page.await("#revision", "2")

	c.Run("region", "split", "m")
	regions := c.Regions()
	page.await("#events li", fmt.Sprintf("Region %d split, making region %d", regions[0].ID, regions[1].ID))
	page.await("#region-count", "2 regions")
	if boxes := page.count("#strip [data-place]"); boxes != 2 {
		t.Errorf("the strip has %d boxes for 2 regions", boxes)
	}
	page.photograph("split")

	c.Run("region", "merge", fmt.Sprint(regions[1].ID), fmt.Sprint(regions[0].ID))
	page.await("#events li", fmt.Sprintf("Region %d merged into region %d", regions[1].ID, regions[0].ID))
	page.await("#region-count", "1 region")

	leader.Kill()
	page.await("#nodes tr", leader.Name+" member down")
	page.await("#health", "3 of 4 nodes healthy")
	page.photograph("member-down")

	host.Kill()
	page.await("#trouble", "Lost contact with this member")
	page.photograph("lost")
	host.Restart()
	harness.Eventually(t, "the banner to go", func() error {
		if shown := page.visible("#trouble"); shown != "" {
			return errors.New(shown)
		}
		return nil
	})
}

func TestKeysAndNamesStayText(t *testing.T) {
	const markup = `<img/src=x/onerror=document.title='taken'><b>`
	c := harness.Start(t, harness.Subject(t), 1, keepSplits, "--region-replicas=1")
	c.Run("region", "split", markup)
	c.Run("region", "split", "\xff\x1b\u202e")
	c.Run("store", "add", "<i>store", "--peer-urls", "http://"+harness.ReserveAddress(t))
	page := open(t, c.Members[0])
	page.await("#strip text", "<b>")
	page.await("#nodes tr", "<i>store")
	page.do(chromedp.Focus("#strip"), chromedp.KeyEvent(kb.ArrowRight))
	page.await("#region", "from "+markup+` to "\xff\x1b\u202e"`)
	if made := page.count("main img, #region code *, #strip text *, #nodes i:not(.swatch)"); made != 0 {
		t.Errorf("keys and names made %d elements", made)
	}
	page.photograph("markup")
}

func TestWithAuthOnlyRootSeesData(t *testing.T) {
	const secret = "secret-boundary"
	c := harness.Start(t, harness.Subject(t), 1, keepSplits)
	c.Run("region", "split", secret)
	ctx, client := harness.Context(t), c.Members[0].Client()
	for _, name := range []string{"root", "ann"} {
		_, err := client.UserAdd(ctx, name, name+"'s password")
		harness.Check(t, "adding a user", err)
	}
	_, err := client.UserGrantRole(ctx, "root", "root")
	harness.Check(t, "granting a role", err)
	_, err = client.AuthEnable(ctx)
	harness.Check(t, "enabling auth", err)

	page := open(t, c.Members[0])
	refused := func(reason string) {
		t.Helper()
		page.await("#login-reason", reason)
		if whole := evaluate[string](page, "document.documentElement.outerHTML"); strings.Contains(whole, secret) || page.count("#nodes tr") > 0 {
			t.Fatalf("the page has data: %s", whole)
		}
	}
	logIn := func(name, password string) {
		t.Helper()
		evaluate[bool](page, `document.getElementById("login").reset() === undefined`)
		page.do(chromedp.SendKeys("[name=name]", name), chromedp.SendKeys("[name=password]", password+kb.Enter))
	}
	refused("Auth is on")
	page.photograph("login")
	if answer := c.Members[0].Web().Get("/ui/status"); answer.Status != 401 || strings.Contains(answer.Body, secret) {
		t.Errorf("without credentials the status is %+v", answer)
	}
	logIn("root", "ann's password")
	refused("The name or the password is wrong")
	logIn("ann", "ann's password")
	refused("needs the root role")
	logIn("root", "root's password")
	page.await("#region", secret)
}

// HMETCD_REGIONS=5000 tries the size that the strip is meant for.
func TestEachOfManyRegionsCanBeSeen(t *testing.T) {
	want, err := strconv.Atoi(cmp.Or(os.Getenv("HMETCD_REGIONS"), "200"))
	harness.Check(t, "reading HMETCD_REGIONS", err)
	c := harness.Start(t, harness.Subject(t), 3, "--region-split-bytes=4096", "--region-merge-bytes=1", keepSplits)
	client := c.Members[0].Client()
	for i := range want {
		kind := []string{"configmaps", "events", "pods", "secrets"}[i%4]
		_, err := client.Put(harness.Context(t), fmt.Sprintf("/registry/%s/%05d", kind, i), strings.Repeat("v", 4096+i*i%12000))
		harness.Check(t, "putting", err)
	}
	page := open(t, c.Members[0])
	harness.Eventually(t, "a box for each key", func() error {
		// A region that goes on in the next row has two boxes.
		const wide = `[...document.querySelectorAll("#strip [data-place]")].filter((box) => box.getBoundingClientRect().width >= 0.9)`
		if seen := evaluate[int](page, "new Set("+wide+".map((box) => box.dataset.place)).size"); seen < want {
			return fmt.Errorf("%d can be seen, in %s", seen, page.visible("#region-count"))
		}
		return nil
	})
	if evaluate[bool](page, "document.documentElement.scrollWidth > innerWidth") {
		t.Error("the page is wider than the window")
	}
	page.photograph("many")
}
