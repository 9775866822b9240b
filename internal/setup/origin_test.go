package setup

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/archytan/mcp-gate/internal/testkit"
)

func TestOriginVersions(t *testing.T) {
	o, err := readOrigin(filepath.Join("testdata", configName))
	if err != nil || o.Entry != "tickets" || !o.Undo.AddedArgs || o.Undo.Type != `"http"` || len(o.Undo.Headers) != 1 {
		t.Errorf("got %+v, %v", o, err)
	}
	dir := t.TempDir()
	testkit.WriteFile(t, dir, "mcp-gate.origin.json", "\ufeff"+testkit.ReadFile(t, "testdata", "mcp-gate.origin.json"))
	if o, err := readOrigin(filepath.Join(dir, configName)); err != nil || o.Entry != "tickets" {
		t.Errorf("with a byte order mark: %+v, %v", o, err)
	}
	testkit.WriteFile(t, dir, "mcp-gate.origin.json", `{"version": 2, "undo": []}`)
	if _, err := readOrigin(filepath.Join(dir, configName)); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("got %v", err)
	}
}
