// Prints the command that a host makes of an unpacked bundle, by the reference loader.
// usage: node launch-config.mjs FOLDER SETTINGS_JSON [PLATFORM]
import { readFileSync } from "node:fs";
import { getMcpConfigForManifest } from "@anthropic-ai/mcpb";

const [folder, settings, platform = process.platform] = process.argv.slice(2);
Object.defineProperty(process, "platform", { value: platform });
const { command, args, env } = await getMcpConfigForManifest({
  manifest: JSON.parse(readFileSync(`${folder}/manifest.json`)),
  extensionPath: folder,
  systemDirs: {},
  userConfig: JSON.parse(settings),
  pathSeparator: "/",
});
console.log(JSON.stringify({ command, args, env }));
