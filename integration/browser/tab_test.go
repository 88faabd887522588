//go:build browser

package browser

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// tab shows one member's status page, in a Chromium of its own.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func open(t *testing.T, m *harness.Member) tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"),
		// The page may need nothing but its member.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	harness.Check(t, "opening the page", chromedp.Do(ctx, chromedp.EmulateViewport(1280, 640), chromedp.Navigate("http://"+m.ClientAddress+"/ui/")))
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Timeout)
	defer cancel()
	harness.Check(b.t, "using the page", chromedp.Do(ctx, steps...))
}

func evaluate[T string | int | bool](b tab, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	harness.Check(b.t, "evaluating "+script, err)
	return value
}

// visible is the text that a visitor sees in the elements, on one line.
func (b tab) visible(selector string) string {
	b.t.Helper()
	script := `[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.innerText ?? e.textContent).join(" ")`
	return strings.Join(strings.Fields(evaluate[string](b, fmt.Sprintf(script, selector))), " ")
}

func (b tab) count(selector string) int {
	b.t.Helper()
	return evaluate[int](b, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

func (b tab) await(selector, text string) {
	b.t.Helper()
	harness.Eventually(b.t, fmt.Sprintf("%s to show %q", selector, text), func() error {
		if shown := b.visible(selector); !strings.Contains(shown, text) {
			return fmt.Errorf("it shows %q", shown)
		}
		return nil
	})
}

// photograph saves the page in HMETCD_SCREENSHOTS, if that is set.
func (b tab) photograph(name string) {
	b.t.Helper()
	if dir := os.Getenv("HMETCD_SCREENSHOTS"); dir != "" {
		image, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		harness.Check(b.t, "taking a screenshot", err)
		harness.Check(b.t, "saving a screenshot", os.WriteFile(filepath.Join(dir, name+".png"), image, 0o600))
	}
}
