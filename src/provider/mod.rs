//! The MCP server of one playground.
