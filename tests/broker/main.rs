//! The real binary, as an operator runs it and as a client library sees it.

mod basics;
mod full_disk;
mod kills;
mod lifecycle;
mod support;
