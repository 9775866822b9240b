// Command archytan-mcp-gate authorizes every MCP tool call before the tool
// server sees it.
package main

import (
	"os"

	"github.com/archytan/mcp-gate/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
