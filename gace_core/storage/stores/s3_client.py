"""s3fs's client, for a role that may be limited to the content of a folder."""

from typing import Any

from s3fs import S3FileSystem


class S3Client(S3FileSystem):
    async def _info(self, path: str, *arguments: Any, **options: Any) -> dict[str, Any]:
        """Such a role may list that folder, but not ask whether a file has the folder's name."""
        try:
            return await super()._info(path, *arguments, **options)
        except PermissionError:
            if not await self._isdir(path):
                raise
        return {"name": self._strip_protocol(path), "type": "directory", "size": 0}
