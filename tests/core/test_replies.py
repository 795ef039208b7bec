import pytest

from greenfly.schemas.replies import AttackResult

DOG, SPANIEL, TOASTER, BIRD, MACHINE = (
    {"index": index, "label": label, "probability": 0.5}
    for index, label in enumerate(["retriever", "spaniel", "toaster", "crane", "crane"])
)
FAILED = {"success": False, "already_adversarial": False, "margin": -1, "before": [DOG], "after": [DOG], "psnr": 40}
FAILED |= {"norms": dict.fromkeys(["l0", "l1", "l2", "linf"], 1), "ssim": 1, "gradients": 1, "seconds": 1}
JPEG = {"quality": 75, "fooled": False, "margin": -1, "after": [DOG], "psnr": 40}


@pytest.mark.parametrize(
    ("changes", "outcome", "explanation"),
    [
        ({}, "not fooled", "The model still sees retriever."),
        ({"after": [SPANIEL], "target": TOASTER}, "missed the target", "missed toaster, and reached spaniel."),
        ({"target": TOASTER}, "missed the target", "missed toaster, and the model still sees retriever."),
        ({"after": [SPANIEL], "margin": 1, "jpeg": JPEG}, "only the PNG fools it", "but retriever in the JPEG."),
        ({"after": [SPANIEL], "margin": 0.0001}, "not fooled", "from retriever to spaniel, but"),
        ({"success": True, "already_adversarial": True, "target": DOG}, "already the target", "retriever already"),
        ({"success": True, "already_adversarial": True}, "already adversarial", "not the true class"),
        ({"success": True, "before": [BIRD], "after": [MACHINE]}, "fooled", "(class 3), and now sees crane (class 4)."),
    ],
)
def test_a_result_says_what_happened(changes, outcome, explanation):
    result = AttackResult(**FAILED | changes, perturbation_scale=1)
    assert result.outcome == outcome
    assert explanation in result.explanation
