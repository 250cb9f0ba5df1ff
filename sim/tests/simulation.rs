use clap::ValueEnum;
use lakefront_sim::{Guardrail, explore, run};

#[test]
fn the_invariants_hold_under_every_kind_of_fault() {
    let report = explore(0, 50_000, None).unwrap();
    assert_eq!(report.faults.values().filter(|count| **count >= 100).count(), 16, "{report:?}");
    assert!(report.entries > 100 * report.seeds && report.snapshots > 10 * report.seeds, "{report:?}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(run(seed, None, false), run(seed, None, false));
    }
    assert_ne!(run(0, None, false), run(1, None, false));
}

#[test]
fn the_loss_of_any_guardrail_is_caught() {
    for &guardrail in Guardrail::value_variants() {
        let failure = explore(0, 200_000, Some(guardrail)).expect_err(&format!("{guardrail:?}"));
        assert_eq!(run(failure.seed, Some(guardrail), false).as_ref(), Err(&failure));
        assert!(run(failure.seed, None, false).is_ok(), "{guardrail:?}");
    }
}
