import torch

from leakgrid.core.data import Data, Rows
from leakgrid.games.inversion.game import record_test


def test_it_tells_a_training_photo_from_knowledge_of_the_class():
    torch.manual_seed(0)
    people, places = torch.randn(100, 1, 8, 8), torch.arange(100)
    trained, unseen = (
        Rows(people.repeat(each, 1, 1, 1) + torch.randn(100 * each, 1, 8, 8), places.repeat(each))
        for each in (6, 2)
    )
    data = Data("images", trained, unseen, unseen[:0], tuple(map(str, range(100))))
    memorised = trained.inputs.unflatten(0, (6, 100)).mean(0)
    assert record_test(memorised, places, data).low > 0.6
    # Three times as many training photos would make this 75%, if the sides were not evened.
    assert record_test(people, places, data).low < 0.5 < record_test(people, places, data).high < 0.7
    assert record_test(torch.zeros_like(people), places, data).value == 0.5
