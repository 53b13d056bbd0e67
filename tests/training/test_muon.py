import torch

from asczoo.training.muon import Muon


def test_a_kernel_is_updated_as_torchs_muon_updates_its_matrix():
    for shape in ((6, 4, 3, 3), (40, 8, 1, 1)):
        kernel = torch.nn.Parameter(torch.randn(shape).contiguous(memory_format=torch.channels_last))
        matrix, start = torch.nn.Parameter(kernel.detach().flatten(1).clone()), kernel.detach().clone()
        ours = Muon([{"params": [kernel], "lr": 0.1, "weight_decay": 0.2}])
        theirs = torch.optim.Muon([matrix], lr=0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw")
        for _ in range(3):
            kernel.grad = torch.randn(shape)
            matrix.grad = kernel.grad.flatten(1).clone()
            ours.step()
            theirs.step()
        # torch orthogonalizes in bf16.
        assert (kernel.flatten(1) - matrix).norm() < 0.03 * (kernel - start).norm()
