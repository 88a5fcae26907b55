//! Images built by the real apt and dpkg-deb, from a tiny archive of made-up packages.
#![cfg(test)]

mod archive;
mod cache;
mod damage;
mod dry_run;
