"""SDB's content–style benchmark."""
