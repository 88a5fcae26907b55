//! One HTML page that needs no network and runs no script.

mod blocks;

use maud::{DOCTYPE, PreEscaped, html};

use super::sections::{self, setup};
use crate::analysis::{Analysis, Gate};
use blocks::blocks;

pub fn render(analysis: &Analysis, gate: &Gate) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "xptibench" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                (blocks(&sections::body(analysis, gate)))
                (blocks(&setup::section(analysis)))
            }
        }
    };
    page.into_string() + "\n"
}
