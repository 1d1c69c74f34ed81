from ope.tasks.state.fingerprints import candidate_parameters, summary_fingerprint
from tests.nights import CONFIG, Project


def test_summaries_depend_on_what_the_marginals_table_holds(tmp_path):
    project = Project(tmp_path, CONFIG.replace("[rewards", 'embedding = "kind"\n[rewards'))
    project.append('[marginals]\ntable = "kinds.csv"\nlogger = {uniform = 2}')
    versions = set()
    for kind in "ab":
        (tmp_path / "kinds.csv").write_text(f"action,kind\n0,a\n1,{kind}\n")
        versions.add(summary_fingerprint(project.config))
    assert len(versions) == 2


def test_a_candidate_shows_its_own_settings_without_secrets(tmp_path):
    project = Project(tmp_path)
    project.append('[candidates.new]\nmodel = "https://me:secret@models.test/7?key=secret"\nreturns = "action"')
    shown = {"candidate.model": "https://models.test/7?key=***", "candidate.returns": "action"}
    assert candidate_parameters(project.config, "new") == shown
