//! Groups the boots of a comparison by host, because variants are compared only within a host.

use std::collections::BTreeMap;

use super::Pair;
use crate::dataset::Method;

pub(super) type Hosts<'a, T> = BTreeMap<Option<&'a str>, Pair<Vec<T>>>;

/// Groups the boots of both sides by host. Each boot is given as (host, round, boot). The paired
/// method keeps only the rounds that both sides have, in the same order.
pub(super) fn by_host<'a, T>(
    [baseline, variant]: [impl Iterator<Item = (Option<&'a str>, Option<&'a str>, T)>; 2],
    method: Method,
) -> Hosts<'a, T> {
    let mut hosts = Hosts::new();
    let mut unmatched = BTreeMap::new();
    for (host, round, boot) in baseline {
        let sides = hosts.entry(host).or_default();
        match method {
            Method::Welch => sides.baseline.push(boot),
            Method::Paired => drop(unmatched.insert((host, round), boot)),
        }
    }
    for (host, round, boot) in variant {
        let sides = hosts.entry(host).or_default();
        let partner = unmatched.remove(&(host, round));
        if method == Method::Welch || partner.is_some() {
            sides.baseline.extend(partner);
            sides.variant.push(boot);
        }
    }
    hosts
}

/// Returns the number of boots on the side that has fewer.
pub(super) fn fewest_boots<T>(host: &Pair<Vec<T>>) -> usize {
    host.baseline.len().min(host.variant.len())
}

/// Returns how many boots of each side a host needs to be included. A host that failed after its
/// first round has no variance, so including it would leave the whole comparison with no interval.
pub(super) fn boots_to_count<T>(hosts: &Hosts<T>) -> usize {
    hosts.values().map(fewest_boots).max().unwrap_or(0).min(2)
}

pub(super) fn counted_hosts<T>(hosts: Hosts<T>) -> Vec<Pair<Vec<T>>> {
    let needed = boots_to_count(&hosts);
    let hosts = hosts.into_values();
    hosts.filter(|host| fewest_boots(host) >= needed).collect()
}
