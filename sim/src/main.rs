//! `make simulate`.

use clap::Parser;
use lakefront_sim::{Failure, Guardrail, explore, run};
use std::process::ExitCode;

/// Runs lakefront's protocol in memory, under seeded faults, and checks its invariants.
#[derive(Parser)]
struct Arguments {
    /// Stop once so many faults have struck.
    #[arg(long, default_value_t = 1_000_000)]
    faults: u64,
    /// The first seed. By default, a fresh one.
    #[arg(long)]
    from: Option<u64>,
    /// Run this seed alone, and print what happens in it.
    #[arg(long, conflicts_with_all = ["faults", "from"])]
    seed: Option<u64>,
    /// Take a part of the protocol away, to see a seed fail.
    #[arg(long)]
    without: Option<Guardrail>,
}

fn main() -> ExitCode {
    let Arguments { faults, from, seed, without } = Arguments::parse();
    let first = seed.or(from).unwrap_or_else(|| u64::from(fastrand::u32(..)));
    match seed.map_or_else(|| explore(first, faults, without), |seed| run(seed, without, true)) {
        Ok(report) => {
            report.faults.iter().for_each(|(kind, count)| println!("{count:>10} {kind}"));
            let (faults, seeds, entries, snapshots) =
                (report.fault_count(), report.seeds, report.entries, report.snapshots);
            println!(
                "Passed: {faults} faults in {seeds} seeds from {first}, with {entries} entries and {snapshots} snapshots."
            );
            ExitCode::SUCCESS
        }
        Err(Failure { seed, violation }) => {
            println!("Seed {seed} fails {violation}\nTo replay it, pass --seed {seed}.");
            ExitCode::FAILURE
        }
    }
}
