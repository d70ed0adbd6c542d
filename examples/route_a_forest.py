"""Let a small model answer for a large forest wherever that is certified to be safe."""

from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor

import gatewise as gw

X, y = make_friedman1(2000, n_features=6, noise=1, random_state=0)
X_new, y_new = make_friedman1(2000, n_features=6, noise=1, random_state=1)

model = gw.RoutedRegressor(RandomForestRegressor(), tolerance=0.5, alpha=0.1).fit(X, y)
print(model.describe())

routed, safe = model.route(X_new), model.is_safe(X_new, y_new)
print(f"New rows: {routed.mean():.1%} routed, and {1 - safe[routed].mean():.1%} of those unsafe.")
