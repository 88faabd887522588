package harness

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/gorilla/websocket"
)

// Web is an HTTP client of one address. Unless its Protocols are set, it speaks HTTP/1.1.
type Web struct {
	URL       string
	Transport *http.Transport
	t         T
}

// Page is a whole HTTP response.
type Page struct {
	Status int
	Header http.Header
	Body   string
}

// Browse returns a client that lasts until the test ends. config may be nil.
func Browse(t T, url string, config *tls.Config) Web {
	w := Web{url, &http.Transport{TLSClientConfig: config}, t}
	t.Cleanup(w.Transport.CloseIdleConnections)
	return w
}

// Web returns a client of the member's client URL.
func (m *Member) Web() Web { return Browse(m.t, m.Flags["--advertise-client-urls"], m.tls) }

// Open returns once the response has begun. Each header has the form "Name: value".
func (w Web) Open(ctx context.Context, method, path string, body io.Reader, headers ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, w.URL+path, body)
	if err != nil {
		return nil, err
	}
	request.Header = parseHeaders(headers)
	request.Host = request.Header.Get("Host")
	return w.Transport.RoundTrip(request)
}

func parseHeaders(lines []string) http.Header {
	h := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

// Try is Do for any goroutine, and for a server that may be down.
func (w Web) Try(method, path, body string, headers ...string) (Page, error) {
	ctx, cancel := context.WithTimeout(w.t.Context(), Timeout)
	defer cancel()
	response, err := w.Open(ctx, method, path, strings.NewReader(body), headers...)
	if err != nil {
		return Page{}, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	return Page{response.StatusCode, response.Header, string(text)}, err
}

// Do ends the test if there is no response.
func (w Web) Do(method, path, body string, headers ...string) Page {
	w.t.Helper()
	page, err := w.Try(method, path, body, headers...)
	Check(w.t, method+" "+w.URL+path, err)
	return page
}

// Get is Do for a GET.
func (w Web) Get(path string, headers ...string) Page {
	w.t.Helper()
	return w.Do(http.MethodGet, path, "", headers...)
}

// Post is Do for a POST.
func (w Web) Post(path, body string, headers ...string) Page {
	w.t.Helper()
	return w.Do(http.MethodPost, path, body, headers...)
}

// Lines is a response that comes a message at a time. It ends with the test, if it is not closed before.
type Lines struct {
	// Next returns a message, without its line end.
	Next  func() (string, error)
	Close func()
}

// Stream POSTs a body, which may still be growing.
func (w Web) Stream(path string, body io.Reader, headers ...string) Lines {
	w.t.Helper()
	response, err := w.Open(Context(w.t), http.MethodPost, path, body, headers...) //nolint:bodyclose // Close does.
	Check(w.t, "opening "+w.URL+path, err)
	reader := bufio.NewReader(response.Body)
	lines := Lines{
		Next: func() (string, error) {
			line, err := reader.ReadString('\n')
			return strings.TrimSuffix(line, "\n"), err
		},
		Close: func() { _ = response.Body.Close() },
	}
	w.t.Cleanup(lines.Close)
	return lines
}

// Socket is a WebSocket.
type Socket struct {
	Lines
	Send func(message string)
}

// Socket opens a WebSocket.
func (w Web) Socket(path string, headers ...string) Socket {
	w.t.Helper()
	dialer := websocket.Dialer{TLSClientConfig: w.Transport.TLSClientConfig}
	conn, _, err := dialer.DialContext(Context(w.t), "ws"+strings.TrimPrefix(w.URL, "http")+path, parseHeaders(headers)) //nolint:bodyclose // It needs no closing.
	Check(w.t, "opening a WebSocket to "+w.URL+path, err)
	s := Socket{Send: func(message string) {
		w.t.Helper()
		Check(w.t, "sending on a WebSocket", conn.WriteMessage(websocket.TextMessage, []byte(message)))
	}}
	s.Next = func() (string, error) {
		_ = conn.SetReadDeadline(time.Now().Add(Timeout))
		_, message, err := conn.ReadMessage()
		return string(message), err
	}
	s.Close = func() { _ = conn.Close() }
	w.t.Cleanup(s.Close)
	return s
}
