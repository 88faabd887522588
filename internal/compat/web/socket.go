package web

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
)

const (
	// A browser cannot set a WebSocket's headers, so its token comes as the
	// subprotocol that follows this one, or as this cookie.
	tokenProtocol = "Bearer"
	tokenCookie   = "token"

	// closeTimeout is how long we wait for the client to answer our close message.
	closeTimeout = time.Second
	// wholeMessageBytes is the size above which a message goes in several frames.
	wholeMessageBytes = 256 << 10
)

// serveSocket serves a WebSocket by passing it to post as one POST request. Each message from the
// client becomes a line of the request's body, and each line of the response becomes a message.
func serveSocket(w http.ResponseWriter, r *http.Request, origins allowList, post http.Handler) {
	upgrader := websocket.Upgrader{
		Subprotocols: []string{tokenProtocol},
		// Browsers apply no CORS to WebSockets, so --cors is applied here.
		CheckOrigin: func(r *http.Request) bool {
			origin := r.Header.Get("Origin")
			page, err := url.Parse(origin)
			return origin == "" || origins.allows(origin) || err == nil && strings.EqualFold(page.Host, r.Host)
		},
	}
	conn, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return // Upgrade has answered.
	}
	// After the upgrade http.Server no longer knows of the connection, and would not close it when
	// it stops.
	defer context.AfterFunc(r.Context(), func() { _ = conn.Close() })()
	defer func() { _ = conn.Close() }()

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	requests, pipe := io.Pipe()
	body := &socketBody{requests}
	var reading sync.WaitGroup
	reading.Go(func() {
		defer cancel()
		readMessages(conn, pipe)
	})

	inner := r.Clone(ctx)
	inner.Method = http.MethodPost
	inner.Body = body
	inner.ContentLength = -1
	if token := socketToken(r, origins); token != "" {
		inner.Header.Set("Authorization", "Bearer "+token)
	}
	response := &socketResponse{conn: conn, header: http.Header{}}
	post.ServeHTTP(response, inner)

	body.ignoreRest()
	_ = response.FlushError()
	deadline := time.Now().Add(closeTimeout)
	_ = conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), deadline)
	_ = conn.NetConn().SetReadDeadline(deadline)
	reading.Wait()
}

// mayUseCookie reports whether the page that opened a socket may act as the user in the token
// cookie. A browser sends the cookie whichever page asks, so the page must be on this host or named
// in --cors. As in CORS, "*" is not enough.
func mayUseCookie(r *http.Request, origins allowList) bool {
	origin := r.Header.Get("Origin")
	page, err := url.Parse(origin)
	// Cookies do not tell the ports of a host apart.
	sameHost := err == nil && strings.EqualFold(page.Hostname(), (&url.URL{Host: r.Host}).Hostname())
	return origin == "" || sameHost || origins.lists(origin)
}

func socketToken(r *http.Request, origins allowList) string {
	if cookie, err := r.Cookie(tokenCookie); err == nil && mayUseCookie(r, origins) {
		return cookie.Value
	}
	if offered := websocket.Subprotocols(r); len(offered) > 1 && offered[0] == tokenProtocol {
		return offered[1]
	}
	return ""
}

// readMessages copies the client's messages into the pipe. It goes on after the pipe's reader has
// closed, in order to answer pings and to see the client leave.
func readMessages(conn *websocket.Conn, pipe *io.PipeWriter) {
	for {
		_, message, err := conn.NextReader()
		if err != nil {
			// io.EOF would be taken for an empty request, which nobody sent.
			_ = pipe.CloseWithError(io.ErrUnexpectedEOF)
			return
		}
		_, _ = io.Copy(pipe, io.MultiReader(message, strings.NewReader("\n")))
	}
}

// socketBody is the request body that a WebSocket's messages make up. It does not end while the
// client is connected.
type socketBody struct{ *io.PipeReader }

func (b *socketBody) ignoreRest() { _ = b.Close() }

// socketResponse is a ResponseWriter that sends what is written between two flushes as one
// WebSocket message.
type socketResponse struct {
	conn    *websocket.Conn
	header  http.Header
	pending []byte
	// begun is the message in progress, if a part of it has been sent.
	begun io.WriteCloser
}

func (s *socketResponse) Header() http.Header { return s.header }

func (*socketResponse) WriteHeader(int) {}

func (s *socketResponse) Write(p []byte) (n int, err error) {
	// The latest write always stays pending, because it may end with the newline that FlushError
	// must remove.
	if len(s.pending) > wholeMessageBytes && len(p) > 0 {
		if s.begun == nil {
			if s.begun, err = s.conn.NextWriter(websocket.TextMessage); err != nil {
				return 0, err
			}
		}
		if _, err = s.begun.Write(s.pending); err != nil {
			return 0, err
		}
		s.pending = s.pending[:0]
	}
	s.pending = append(s.pending, p...)
	return len(p), nil
}

// SetWriteDeadline closes the connection, because the gateway calls it only to hang up. A real
// deadline would be overwritten by the WebSocket library.
func (s *socketResponse) SetWriteDeadline(time.Time) error { return s.conn.Close() }

// FlushError sends the pending message. http.ResponseController calls it to flush.
func (s *socketResponse) FlushError() error {
	line := bytes.TrimSuffix(s.pending, []byte("\n"))
	begun := s.begun
	s.pending = nil
	s.begun = nil
	if begun != nil {
		_, err := begun.Write(line)
		return errors.Join(err, begun.Close())
	}
	if len(line) == 0 {
		return nil
	}
	return s.conn.WriteMessage(websocket.TextMessage, line)
}
