// Package web shows a fabric over HTTP: the live map, the JSON behind it and the
// metrics. It also guards whatever else of the API is served over TCP.
package web

import (
	"cmp"
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/http"
	"os"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/ibex-fabric/ibex/internal/text"
)

// TokenVariable holds a token that is to outlast restarts.
const TokenVariable = "IBEX_HTTP_TOKEN"

// MaxBody limits the body of a request.
const MaxBody = 64 << 10

const (
	maxHeader = 16 << 10
	// A client that takes longer to send a request, or to accept part of a
	// response, loses its connection.
	clientTimeout = 10 * time.Second
	idleTimeout   = time.Minute
)

// A pattern that counted the characters would add a tenth to the start of every command.
const minToken, maxToken = 16, 256

var tokenForm = regexp.MustCompile(`^[\w.~-]+$`)

// Config says where and to whom to serve.
type Config struct {
	// Address is PORT or :PORT, which listen on loopback, or HOST:PORT.
	Address string
	// Hosts are further names under which the server may be reached.
	Hosts []string
	// Token is random if empty.
	Token string
}

// A Server is a TCP address with the page on it.
type Server struct {
	listener net.Listener
	link     string
	guard    guard
	http     http.Server
	served   sync.WaitGroup
}

// SplitAddress checks an address, and gives a bare port the loopback address.
func SplitAddress(address string) (host, port string, err error) {
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	host, port, err = net.SplitHostPort(address)
	if err != nil {
		return "", "", errors.New("want PORT, or HOST:PORT as in 0.0.0.0:8080")
	}
	number, err := text.Number(port, 0, math.MaxUint16)
	if err != nil {
		return "", "", fmt.Errorf("want PORT, or HOST:PORT as in 0.0.0.0:8080: %w", err)
	}
	return cmp.Or(host, "127.0.0.1"), fmt.Sprint(number), nil
}

// Listen takes the address. Clients wait until Serve is called.
func Listen(cfg Config) (*Server, error) {
	host, port, err := SplitAddress(cfg.Address)
	if err != nil {
		return nil, fmt.Errorf("serve HTTP on %q: %w", cfg.Address, err)
	}
	token := cmp.Or(cfg.Token, rand.Text())
	if len(token) < minToken || len(token) > maxToken || !tokenForm.MatchString(token) {
		return nil, fmt.Errorf("%s must have 16 to 256 letters, digits or any of . _ ~ -", TokenVariable)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("serve HTTP: %w", err)
	}
	return newServer(listener, host, token, cfg.Hosts), nil
}

func newServer(listener net.Listener, host, token string, hosts []string) *Server {
	at := listener.Addr().(*net.TCPAddr)
	s := &Server{listener: listener, guard: guard{token: token, loopback: at.IP.IsLoopback()}}
	hosts = append([]string{"localhost", host}, hosts...)
	if machine, err := os.Hostname(); err == nil && !s.guard.loopback {
		hosts = append(hosts, machine)
		if at.IP.IsUnspecified() {
			host = machine
		}
	}
	for _, name := range hosts {
		s.guard.hosts = append(s.guard.hosts, plainHost(name))
	}
	// A browser sends the fragment nowhere, so the token stays out of logs.
	s.link = "http://" + net.JoinHostPort(host, fmt.Sprint(at.Port)) + "/#token=" + token
	return s
}

// Link returns the page's address, with the token.
func (s *Server) Link() string { return s.link }

// Serve serves the page in the background, and those requests to api that access allows.
func (s *Server) Serve(api http.Handler, access func(*http.Request) Access, log *slog.Logger) {
	s.guard.api, s.guard.access = api, access
	s.http.Handler, s.http.MaxHeaderBytes = &s.guard, maxHeader
	s.http.ReadTimeout, s.http.IdleTimeout = clientTimeout, idleTimeout
	s.guard.connections.attach(&s.http)
	s.http.ErrorLog = slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	s.served.Go(func() {
		if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the HTTP server failed", "error", err)
		}
	})
}

// Close frees the address, and lets responses that are under way finish. It does
// nothing to a nil server.
func (s *Server) Close() {
	if s == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.http.Shutdown(ctx) // whoever has not finished by then is cut off
	s.http.Close()
	s.listener.Close() // in case it was never served
	s.served.Wait()
}

// A deadlineWriter gives each write its own deadline, so that a stream may last but
// not stall. It has no Unwrap, so no route can take the connection over.
type deadlineWriter struct{ http.ResponseWriter }

func (w deadlineWriter) wait() *http.ResponseController {
	controller := http.NewResponseController(w.ResponseWriter)
	_ = controller.SetWriteDeadline(time.Now().Add(clientTimeout)) // the write fails too
	return controller
}

func (w deadlineWriter) Write(p []byte) (int, error) {
	w.wait()
	return w.ResponseWriter.Write(p)
}

func (w deadlineWriter) FlushError() error { return w.wait().Flush() }

//go:embed page
var page embed.FS

// The system's table of types is not asked: some call JavaScript plain text.
var pageTypes = map[string]string{".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

// servePage reports whether the request was for one of the page's files.
func servePage(w http.ResponseWriter, r *http.Request) bool {
	name := cmp.Or(strings.TrimPrefix(r.URL.Path, "/"), "index.html")
	content, err := page.ReadFile("page/" + name)
	if err != nil || r.Method != http.MethodGet && r.Method != http.MethodHead {
		return false
	}
	w.Header().Set("Content-Type", pageTypes[path.Ext(name)]+"; charset=utf-8")
	_, _ = w.Write(content) // the client may be gone
	return true
}

func refuse(w http.ResponseWriter, status int, err error) {
	reply(w, status, map[string]string{"error": err.Error()})
}

func reply(w http.ResponseWriter, status int, result any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(text.PrintableJSON(w)).Encode(result) // the client may be gone
}
