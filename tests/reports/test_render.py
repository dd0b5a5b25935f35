from types import SimpleNamespace

from leakgrid.reports.render import picture_path


def test_every_title_has_a_picture_of_its_own():
    titles = ["ROC curves", "From модель", "From 模型", "From 分類器", "a" * 130 + "1", "a" * 130 + "2"]
    paths = [picture_path(SimpleNamespace(title=title)) for title in titles]
    assert len(set(paths)) == len(titles)
    assert paths[0] == "pictures/roc-curves.png"
