//! The part of xptibench that runs inside a guest, and the protocol that dom0 speaks with it.
//!
//! This library is internal to xptibench and has no stable interface.
