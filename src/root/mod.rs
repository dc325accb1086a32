//! The capability: directories opened once, through which every path resolves.
