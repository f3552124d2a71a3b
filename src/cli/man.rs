//! `man`: the manual pages, made from the same text as `--help`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Args, Command, CommandFactory};
use serde_json::json;

use super::report::counted;
use super::session::Session;
use super::{Cli, Error, Exit};
use crate::base::event::Failure;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  provision man > provision.1
  provision man --out ~/.local/share/man/man1")]
pub(crate) struct Man {
    /// Write it to this folder, with a page for each command
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Man {
    pub(super) fn run(&self, session: &Session) -> Result<Exit, Error> {
        let mut root = Cli::command().disable_help_subcommand(true);
        root.build();
        let Some(folder) = &self.out else {
            let page = page(&root).map_err(|error| Failure::new(error.to_string()))?;
            session.print_document("man", &page)?;
            return Ok(Exit::Done);
        };
        let shown = folder.display();
        let pages = fs::create_dir_all(folder)
            .and_then(|()| write_pages(&root, folder))
            .map_err(|error| failure!("cannot write to {shown}: {error}"))?;
        let text = format!("Wrote {} to {shown}", counted(pages, "page"));
        session.print("man", &text, json!({"pages": pages}))?;
        Ok(Exit::Done)
    }
}

fn manual(command: &Command) -> clap_mangen::Man {
    // roff would skip an empty date, and take the next argument for it.
    clap_mangen::Man::new(command.clone())
        .date(r"\&")
        .source(format!("provision {}", super::version()))
}

fn page(command: &Command) -> io::Result<String> {
    let mut page = Vec::new();
    manual(command).render(&mut page)?;
    // Examples keep their lines and columns.
    Ok(String::from_utf8_lossy(&page).replace("\n.SH EXTRA\n", "\n.SH NOTES\n.nf\n"))
}

/// Returns how many it wrote.
fn write_pages(command: &Command, folder: &Path) -> io::Result<usize> {
    fs::write(folder.join(manual(command).get_filename()), page(command)?)?;
    let shown = command.get_subcommands().filter(|sub| !sub.is_hide_set());
    let below: io::Result<usize> = shown.map(|sub| write_pages(sub, folder)).sum();
    Ok(below? + 1)
}
